"""`hybrid`: a small network learns what the linear model lacks, and a classical receiver does the rest."""
