"""One small file for each outside trainer. Each needs its library, and nothing else in the package imports them."""
