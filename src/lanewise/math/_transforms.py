"""Rotations and homogeneous transforms.

As in Taichi, the 4x4 rotations act on row vectors (`v @ m`), while the others act on columns (`m @ v`).
"""

from .._frontend import language as ti


@ti.pyfunc
def eye(n: ti.template()):
    """The identity matrix of `n` rows, in floats."""
    return ti.Matrix([[1.0 if ti.static(i == j) else 0.0 for j in ti.static(range(n))] for i in ti.static(range(n))])


@ti.pyfunc
def vdir(ang):
    """The 2D unit vector at this angle from the x axis."""
    return ti.Vector([ti.cos(ang), ti.sin(ang)])


@ti.pyfunc
def rotation2d(ang):
    """The anticlockwise rotation."""
    c, s = ti.cos(ang), ti.sin(ang)
    return ti.Matrix([[c, -s], [s, c]])


@ti.pyfunc
def translate(dx, dy, dz):
    """The 4x4 matrix that moves a point by this offset."""
    return ti.Matrix([[1.0, 0.0, 0.0, dx], [0.0, 1.0, 0.0, dy], [0.0, 0.0, 1.0, dz], [0.0, 0.0, 0.0, 1.0]])


@ti.pyfunc
def scale(sx, sy, sz):
    """The 4x4 matrix that scales each axis by its factor."""
    return ti.Matrix([[sx, 0.0, 0.0, 0.0], [0.0, sy, 0.0, 0.0], [0.0, 0.0, sz, 0.0], [0.0, 0.0, 0.0, 1.0]])


@ti.pyfunc
def _from_axes(x, y, z):
    """The 4x4 matrix whose rows are the images of the three axes."""
    return ti.Matrix([[x[0], x[1], x[2], 0.0], [y[0], y[1], y[2], 0.0], [z[0], z[1], z[2], 0.0], [0.0, 0.0, 0.0, 1.0]])


@ti.pyfunc
def rot_by_axis(axis, ang):
    """The rotation about an axis of any length, by the right-hand rule."""
    unit = axis / axis.norm()
    c = ti.cos(ang)
    along, across = (1.0 - c) * unit, ti.sin(ang) * unit
    return _from_axes(
        unit[0] * along + ti.Vector([c, across[2], -across[1]]),
        unit[1] * along + ti.Vector([-across[2], c, across[0]]),
        unit[2] * along + ti.Vector([across[1], -across[0], c]),
    )


@ti.pyfunc
def rot_yaw_pitch_roll(yaw, pitch, roll):
    """A roll about z, then a pitch about x, then a yaw about y."""
    right = ti.Vector([ti.cos(yaw), 0.0, -ti.sin(yaw)])
    up = ti.Vector([ti.sin(pitch) * ti.sin(yaw), ti.cos(pitch), ti.sin(pitch) * ti.cos(yaw)])
    ahead = ti.Vector([ti.cos(pitch) * ti.sin(yaw), -ti.sin(pitch), ti.cos(pitch) * ti.cos(yaw)])
    c, s = ti.cos(roll), ti.sin(roll)
    return _from_axes(c * right + s * up, c * up - s * right, ahead)


@ti.pyfunc
def rotation3d(ang_x, ang_y, ang_z):
    """`rot_yaw_pitch_roll(ang_z, ang_x, ang_y)`. So, as in Taichi, ang_y turns about z and ang_z about y."""
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)
