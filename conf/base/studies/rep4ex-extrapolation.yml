# Rep4Ex, figure 3: E[Y | do(A)] beyond a training range of ±γ, with one action and two features.
# The paper gives no f or h; here f(z) = 3 sin z + z / 2 and h(v) = v + v² / 5, up to sign.
repetitions: 10
world: {preset: rep4ex_extrapolation, world_seed: 0, shifts: []}
panels:
  γ = 0.2: {instrument_scale: 0.2}
  γ = 0.7: {instrument_scale: 0.7}
  γ = 1.2: {instrument_scale: 1.2}
methods:
  Rep4Ex-CF: {encoder: {name: mmr, holdout: 0}, second_stage: additive_mlp}
  MLP of Y on A: {features: instruments, encoder: identity, second_stage: {name: naive, epochs: 50}}
  default: {}
table: [do_error]
figures:
  figure-3:
    title: "Rep4Ex, figure 3: extrapolation to unseen actions"
    kind: lines
    measures: [do_curve]
    x_label: Action A
quick: {repetitions: 3, rows: 4000, epoch_share: 0.2}
