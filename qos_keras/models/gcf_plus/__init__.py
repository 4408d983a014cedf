"""GCF+, our own model: several small networks of crossing residual units, pooled."""
