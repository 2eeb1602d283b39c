"""The posterior of a few parameters, by quadrature and enumeration."""
