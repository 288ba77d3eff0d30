# Two players would rather meet, but at different places: two pure equilibria and a mixed one.
rows: [opera, football]
columns: [opera, football]
payoffs:
  - [[2, 1], [0, 0]]
  - [[0, 0], [1, 2]]
