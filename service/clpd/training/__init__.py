"""Everything behind `clpd train`. Serving never imports it."""
