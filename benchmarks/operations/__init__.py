"""Kills, saves, the server and Ray."""
