"""An agent in closed loop: whole real episodes at each budget, beside a baseline and a yardstick."""
