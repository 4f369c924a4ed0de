"""The jobs behind the `plasticine` command. Each writes a run folder, and resumes when called again.

`scheduling` makes a graph of them and runs it, `report` reads their results, and `conduct` joins the two into a study.
"""
