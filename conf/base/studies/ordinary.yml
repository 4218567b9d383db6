# Ordinary study designs, just outside the papers' model. With a hidden treatment, in the last three
# panels, 2SLS works on the features' canonical variates.
repetitions: 10
world: {shifts: []}
panels:
  Linear: {preset: observed}
  Random offer: {preset: offer}
  One-sided take-up: {preset: one_sided_offer}
  Censored treatment: {preset: censored}
  Unequal scatter: {preset: heteroskedastic}
  Curved controls: {preset: curved_controls}
  Effect by group: {preset: group_modifier}
  Effect along a control: {preset: smooth_modifier}
  Saturating doses: {preset: saturating}
  Interacting instruments: {preset: interacting}
  Arms that act directly: {preset: direct_arms}
methods:
  2SLS: {encoder: linear, second_stage: linear}
  default: {}
table: [contrast_error, tried_error]
figures:
  effects:
    title: "Ordinary designs: the effect of the treatment, at given controls"
    kind: boxes
    measures: [contrast_error]
    log: true
  tried-actions:
    title: "Ordinary designs: the mean outcome under actions that were tried"
    kind: boxes
    measures: [tried_error]
    log: true
quick: {repetitions: 3, rows: 2000}
