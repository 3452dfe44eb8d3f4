"""Online aggregation: a loss and a rule make a forecaster, and one loop runs it.

Users' arrays have rounds first. Losses, rules and forecasters receive the transpose, so that the
same code serves one round and many, vectorised along the long axis:

    advice      [*forecast, experts, *rounds]
    prediction  [*forecast, *rounds]
    weights     [*levels, experts, *rounds]
    outcome     [*rounds]

`*rounds` is empty or one axis; `*forecast` is the class axis, or empty for a number.
"""
