"""WebShop as text, over the official data files. Pages, ranking and reward are the official ones."""
