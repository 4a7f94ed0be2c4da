"""The mechanisms. Each makes its own guesses and refusals, and learns of the holdout from the accountant."""
