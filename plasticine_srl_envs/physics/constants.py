"""The constants of PlasticineLab's model. The world is the unit cube, with y up."""

GRID = 64
DX = 1 / GRID
DT = 1e-4
SUBSTEPS = 19

#: Mass and volume of a particle in PlasticineLab. The motion does not depend on it.
REFERENCE_MASS = 2.0**-14
#: A node with less mass than this, counted in particles, is empty.
EMPTY_NODE = 1e-12 / REFERENCE_MASS

#: Nodes this many cells from a face of the cube belong to its wall.
WALL_CELLS = 3
#: A floor friction from this value up stops a node outright.
STICKY_FLOOR = 10.0

#: Below 0.0021 a spline weight is negative, weights cancel at a node and the simulation explodes.
LOWEST = 0.0025
HIGHEST = 1 - WALL_CELLS * DX

# Node (x, y, z) is stored at x · X_STRIDE + y · Y_STRIDE + z. Material lies low, so y varies slowest, and the
# strides avoid powers of two, which collide in caches.
X_STRIDE = GRID + 4
Y_STRIDE = X_STRIDE * (GRID + 3)
NODES = Y_STRIDE * GRID
