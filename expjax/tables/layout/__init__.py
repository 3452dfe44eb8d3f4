"""From columns to a panel of forecasts."""
