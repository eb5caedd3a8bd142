"""Time to a converged fit, beside JMbayes2. docs/speed.md gives the method and the figures."""
