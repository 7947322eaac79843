"""Long runs: records of finished cases on disk, and the processes that compute them."""
