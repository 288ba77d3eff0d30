# The prisoners' dilemma: both defect, though both would gain by cooperating.
rows: [cooperate, defect]
columns: [cooperate, defect]
payoffs:
  - [[2, 2], [0, 3]]
  - [[3, 0], [1, 1]]
