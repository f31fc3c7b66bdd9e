# What do MemoHarness's adaptation and patterns add? Its paper has no ablation, so this one is our own.
# Arms that differ only in adaptation share their search. docs/methods/memoharness.md varies other parts.
model: Qwen/Qwen3-8B
method: memoharness
arms:
  no_adaptation: {memoharness.adapt: false}
  no_patterns: {memoharness.patterns: none}
  search_only: {memoharness.adapt: false, memoharness.patterns: none}
  base: {method: base}
seeds: 3
claims: # What the design implies: each part helps, and adaptation is what protects earlier domains.
  - {arm: search_only, reference: base}
  - {arm: memoharness, reference: no_adaptation}
  - {arm: memoharness, reference: no_patterns}
  - {arm: memoharness, reference: no_adaptation, metric: forgetting, expect: lower}

stream: [scienceworld, alfworld, webshop]
parts: 1
scienceworld.splits: eto
alfworld.splits: published
webshop: {catalogue: full, splits: eto}
