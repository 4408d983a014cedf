"""The papers' tables, figures and claims: one module a target. It is installed as `qos_experiments`."""
