# Matching pennies: no pure equilibrium, so each player's maximin lies below its minimax.
rows: [heads, tails]
columns: [heads, tails]
payoffs:
  - [[2, 1], [1, 2]]
  - [[1, 2], [2, 1]]
