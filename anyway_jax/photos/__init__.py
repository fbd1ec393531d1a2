"""Sorting a user's own photos from a few labels. Imports point down this list.

| Where | Job |
| --- | --- |
| `classifier`, `commands`, `app` | The three ways in: Python, the commands, and the page |
| `pile`, `outputs` | A pile under a model's verdicts, and writing the results |
| `answers` | What the user has said, as a log in an `Album`, which a model file holds |
| `filing` | Copying and tagging files without losing any |
| `table` | The prediction CSV, and tables of labels |
| `embedding`, `model` | From images to embeddings, and from those to a sorter |
"""
