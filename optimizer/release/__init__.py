"""The locked test, promotion, the regression check and exports."""
