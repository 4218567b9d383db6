# Rep4Ex, figure 4: reconstruction error and recovery at each penalty λ, and both rules for it.
repetitions: 20
world: {preset: rep4ex_unmixing, shifts: []}
methods:
  λ = 0: {encoder: {name: autoencoder, holdout: 0}, second_stage: null}
  λ = 1: {encoder: {name: mmr, holdout: 0, penalty: 1}, second_stage: null}
  λ = 10: {encoder: {name: mmr, holdout: 0, penalty: 10}, second_stage: null}
  λ = 100: {encoder: {name: mmr, holdout: 0, penalty: 100}, second_stage: null}
  λ = 1,000: {encoder: {name: mmr, holdout: 0, penalty: 1000}, second_stage: null}
  λ = 10,000: {encoder: {name: mmr, holdout: 0, penalty: 10000}, second_stage: null}
  Algorithm 2: {encoder: {name: mmr, holdout: 0, penalty: reconstruction}, second_stage: null}
  # The test needs rows that the encoder has not seen.
  Moment test: {encoder: {name: mmr, holdout: 0.2, penalty: test}, second_stage: null}
  default: {second_stage: null}
table: [latent_r2, reconstruction_error, penalty]
figures:
  figure-4:
    title: "Rep4Ex, figure 4: the choice of the penalty (d = 2, α = 5)"
    kind: boxes
    measures: [reconstruction_error, latent_r2]
quick: {repetitions: 3, rows: 1000, epoch_share: 0.3}
