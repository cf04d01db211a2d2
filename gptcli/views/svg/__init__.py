"""The parts that figures are made of. Each lays itself out as SVG, for any width."""
