"""The methods that the papers compare with, beside those that are heads or gradient learners."""
