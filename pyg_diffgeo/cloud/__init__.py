"""What a set of points is: its duplicates, noise, dimension and neighbourhood size, and its charts.

``survey.survey`` decides all of that once. Everything here works in float64 on the CPU, and
trusts its arguments.
"""
