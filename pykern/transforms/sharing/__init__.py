"""What happens where several work items touch one element: updates add up, and what cannot be right is refused."""
