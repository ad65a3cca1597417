"""For short records of a system that is hard to predict, such as weather: statistics first."""
