"""The public checks, with their forms and options. They join the probe to the analysis."""
