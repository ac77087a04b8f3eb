"""Where ops and graphs run."""
