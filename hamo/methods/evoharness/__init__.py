"""EvoHarness: a workspace of Belief, Progress and Experience, and a policy that learns when using it pays."""
