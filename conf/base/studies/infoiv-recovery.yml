# InfoIV, figure 2a: how well each contrastive loss recovers six latents from ten features.
repetitions: 10
world: {preset: infoiv, shifts: []}
methods:
  InfoNCE: {encoder: {name: infonce, holdout: 0}, second_stage: null}
  Auxiliary: {encoder: {name: auxiliary, holdout: 0}, second_stage: null}
  Linear (CCA): {encoder: linear, second_stage: null}
  default: {second_stage: null}
table: [latent_r2]
figures:
  figure-2a:
    title: "InfoIV, figure 2a: recovery of the latent treatment"
    kind: boxes
    measures: [latent_r2]
quick: {repetitions: 4, rows: 4000, epoch_share: 0.5}
