"""From a query to ranked hits, over one corpus."""
