"""The files of football-data.co.uk and tennis-data.co.uk."""
