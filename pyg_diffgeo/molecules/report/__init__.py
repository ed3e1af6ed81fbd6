"""Puts the typed results of an analysis into sentences, and into ``summary.json``.

``findings`` and ``cautions`` say what was found and what to doubt about the states and their
kinetics. ``remarks`` has the sentences that do not depend on the states. ``changes`` describes how
two sets of frames differ, and ``phrases`` formats numbers.
"""
