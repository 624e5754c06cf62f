"""`replay`, which plays a saved run back under an agent's present stack."""
