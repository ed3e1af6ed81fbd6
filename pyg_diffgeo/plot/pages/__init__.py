"""What the HTML reports show.

``trajectory``, ``comparison``, ``flex`` and ``morph`` each gather the figures of one page, under
the names by which its template places them. The other modules draw those figures.
"""
