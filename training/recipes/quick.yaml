# The mobile network from ImageNet in a few minutes on a CPU: a first run, and the ablations' budget.
train:
  scenes: {path: scenes}
sizes: [[256, 192]]
epochs: 1
optimiser: {name: nmuon, learning_rate: 0.008}
export:
  sizes: {default: [256, 192]}
