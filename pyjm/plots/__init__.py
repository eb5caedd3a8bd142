"""Tables in, figures out. Only this package imports Matplotlib, and only once it draws."""
