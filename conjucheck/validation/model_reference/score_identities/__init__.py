"""Tests of draws that need only the unnormalised density, in any dimension."""
