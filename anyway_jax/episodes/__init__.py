"""The episode records and the samplers that fill them."""
