"""MemoHarness: a frozen model in a harness that is searched on training tasks and adapted to each test case."""
