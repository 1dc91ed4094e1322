"""Planning in a learned model: the ensemble, the search, and what checks them."""
