"""Examples, packing, the loss and the one LoRA loop."""
