"""The sections of the sweep file that only some methods read."""
