"""NUTS on cached machine code. Only this package uses private APIs of other libraries."""
