"""Trees and meshes against brute force and trimesh."""

import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import lanewise as ti
from lanewise.spatial import Bvh, TriangleMesh, read_mesh

Vectors, Numbers = ti.types.ndarray(element_dim=1), ti.types.ndarray()

trimesh = pytest.importorskip("trimesh")


def torus():
    mesh = trimesh.creation.torus(1, 0.4, 20, 10)
    return np.float32(mesh.vertices), np.array(mesh.faces)


def distances_to(corners, points):
    pairs = np.tile(np.float64(corners), (len(points), 1, 1)), np.repeat(np.float64(points), len(corners), axis=0)
    return np.linalg.norm(trimesh.triangles.closest_point(*pairs) - pairs[1], axis=1).reshape(len(points), -1)


def winding_numbers(corners, points):
    a, b, c = np.moveaxis(np.float64(corners) - points[:, None, None], 2, 0)
    x, y, z = (np.linalg.norm(one, axis=2) for one in (a, b, c))
    below = x * y * z + np.vecdot(a, b) * z + np.vecdot(b, c) * x + np.vecdot(c, a) * y
    return np.arctan2(np.vecdot(a, np.cross(b, c)), below).sum(axis=1) / (2 * np.pi)


@ti.kernel
def query_boxes(bvh: ti.template(), first: Vectors, second: Vectors, found: Numbers):
    for i in first:
        for j in bvh.overlapping(first[i], first[i] + ti.abs(second[i])):
            found[0, i, j] += 1
        for j in bvh.along_ray(first[i], second[i], 2.5):
            found[1, i, j] += 1


def test_boxes_and_rays_in_a_bvh(arch):
    check_boxes_and_rays(2)
    check_boxes_and_rays(3)
    with pytest.raises(ValueError, match=r"Box 1 .* above"):
        Bvh([[0, 0], [1, 1]], [[1, 1], [2, 0]])


def check_boxes_and_rays(dim):
    """Whole numbers make boxes touch, and rays run along their sides."""
    rng, bvh = np.random.default_rng(dim), Bvh(np.zeros((0, dim)), np.zeros((0, dim)))
    starts, steps = np.float32(rng.integers(-8, 8, (60, dim))), np.float32(rng.choice([-4, -1, 0, 2], (60, dim)))
    steps[~steps.any(axis=1), 0] = 1
    for count, is_refit in [(0, False), (1, False), (2, False), (700, False), (700, True), (64, False)]:
        lows = rng.integers(-8, 8, (count, dim))
        lows[count // 2 : count // 2 + count // 8] = 1
        highs = lows + rng.integers(0, 3, (count, dim))
        (bvh.refit if is_refit else bvh.build)(lows, highs)
        query_boxes(bvh, starts, steps, found := np.zeros((2, 60, count + 1), np.int32))
        origin, step = starts[:, None], steps[:, None]
        np.testing.assert_array_equal(found[0, :, :-1], ((lows <= origin + abs(step)) & (origin <= highs)).all(axis=2))
        times = np.sort([(lows - origin) / np.where(step, step, 1), (highs - origin) / np.where(step, step, 1)], axis=0)
        is_between = ((step != 0) | ((lows <= origin) & (origin <= highs))).all(axis=2)
        enters, leaves = (
            times[0].max(axis=2, where=step != 0, initial=0),
            times[1].min(axis=2, where=step != 0, initial=2.5),
        )
        np.testing.assert_array_equal(found[1, :, :-1], is_between & (enters <= leaves))
        assert not found[..., -1].any()


@ti.kernel
def query_points(mesh: ti.template(), points: Vectors, limit: ti.f32, out: Vectors):
    for i in points:
        near = mesh.closest_point(points[i], limit)
        signed, winding = mesh.signed_distance(points[i], limit), mesh.winding_number(points[i])
        out[i] = [near.triangle, near.distance, signed, winding, *near.point, *near.weights, *near.normal]


def nearest(mesh, points, limit=np.inf):
    query_points(mesh, points, limit, out := np.zeros((len(points), 13), points.dtype))
    return int_(out[:, 0]), out[:, 1], out[:, 2], out[:, 3], out[:, 4:7], out[:, 7:10], out[:, 10:]


def int_(values):
    return values.astype(int)


def check_points(mesh, corners, points, tolerance):
    triangle, distance, signed, winding, point, weights, normal = nearest(mesh, points)
    wanted, turns = distances_to(corners, points).min(axis=1), winding_numbers(corners, points)
    np.testing.assert_allclose(distance, wanted, atol=tolerance)
    np.testing.assert_allclose(np.linalg.norm(point - points, axis=1), wanted, atol=tolerance)
    np.testing.assert_allclose(np.einsum("ij,ijk->ik", weights, corners[triangle]), point, atol=tolerance)
    np.testing.assert_allclose(normal, trimesh.triangles.normals(corners[triangle])[0], atol=1e-5)
    np.testing.assert_allclose(winding, turns, atol=0.06)
    is_clear = abs(abs(turns) - 0.5) > 0.06
    np.testing.assert_allclose(signed[is_clear], np.where(abs(turns) > 0.5, -wanted, wanted)[is_clear], atol=tolerance)
    assert (signed < 0).sum() > 10
    return signed


def test_a_mesh_and_its_queries(arch, tmp_path):
    """One test, so that the kernels are compiled once."""
    check_a_torus()
    check_that_a_closed_mesh_has_exact_winding_numbers()
    check_that_a_flat_sloping_mesh_loses_no_triangle_to_rounding()
    check_a_mesh_with_several_rounds_of_slabs()
    check_rays()
    check_that_a_distance_is_differentiable()
    check_that_a_level_set_has_the_band_and_right_values_in_all_active_cells()
    check_that_bad_input_is_named()
    trimesh.creation.box().export(tmp_path / "box.obj")
    assert nearest(TriangleMesh.load(tmp_path / "box.obj"), np.float32([[0, 0, 2.5]]))[1] == 2


def check_a_torus():
    rng, (vertices, triangles) = np.random.default_rng(0), torus()
    points = np.float32(rng.uniform(-1, 1, (150, 3)) * [1.5, 1.5, 0.5])
    mesh = TriangleMesh(vertices, triangles)
    closed = check_points(mesh, vertices[triangles], points, 2e-6)
    np.testing.assert_array_equal(closed < 0, trimesh.Trimesh(vertices, triangles).contains(points))

    triangle, distance, signed, *_ = nearest(mesh, points, 0.125)
    np.testing.assert_array_equal(triangle == -1, abs(closed) > 0.125)
    np.testing.assert_allclose([distance, signed], [abs(closed).clip(0, 0.125), closed.clip(-0.125, 0.125)], atol=2e-6)
    assert abs(nearest(mesh, vertices)[2]).max() < 1e-6
    assert np.isnan(nearest(mesh, np.float32([[0, np.nan, 0]]))[2]).all()

    moved = np.float32(vertices[:, [1, 0, 2]] + rng.normal(0, 0.02, vertices.shape))  # and now inside out
    mesh.refit(moved)
    check_points(mesh, moved[triangles], points, 2e-6)

    holed = triangles[rng.random(len(triangles)) > 0.05]
    mesh.build(vertices, holed)
    is_deep = abs(closed) > 0.1
    np.testing.assert_array_equal(check_points(mesh, vertices[holed], points, 2e-6)[is_deep] < 0, closed[is_deep] < 0)

    for scale in (2.0**-26, 2.0**26):
        mesh.build(vertices * scale, triangles)
        np.testing.assert_allclose(nearest(mesh, points * scale)[2] / scale, closed, atol=2e-6)

    # A point, a segment with a repeated corner, and three corners in a line.
    mesh.build(
        [[0, 0, 0], [4, 0, 0], [4, 2, 0], [8, 0, 0], [9, 1, 1], [11, 3, 3]], [[0, 0, 0], [1, 1, 2], [3, 5, 4]] * 9
    )
    results = nearest(mesh, np.float32([[0, 0, 1], [4, 1, 0.5], [10, 3, 1], [4, 2, 0]]))
    np.testing.assert_allclose(results[2], [1, 0.5, 2**0.5, 0], atol=1e-6)
    assert np.isfinite(np.hstack(results[4:])).all()

    mesh.build([], [])
    triangle, _, signed, *_ = nearest(mesh, points[:2])
    assert (triangle.tolist(), signed.tolist()) == ([-1, -1], [np.inf, np.inf])


def check_that_a_closed_mesh_has_exact_winding_numbers():
    """Its triangles share no vertex, and two shells overlap. Rays from the lattice run through corners and edges."""
    box, (vertices, triangles) = trimesh.creation.box((2, 2, 2)), torus()
    corners = np.float32(np.concatenate([box.triangles, vertices[triangles]]))
    mesh = TriangleMesh(corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3))
    points = np.float32(np.random.default_rng(3).uniform(-1.3, 1.3, (300, 3)))
    turns = winding_numbers(corners, points).round()
    assert set(turns) == {0, 1, 2}
    np.testing.assert_array_equal(nearest(mesh, points)[3], turns)
    lattice = np.float32(np.stack(np.meshgrid([-1, -0.5, 0, 1], [-1, 0, 0.5, 1], [-1.5, 1.5]), axis=-1).reshape(-1, 3))
    lattice = np.concatenate([lattice, lattice / 2])
    np.testing.assert_allclose(nearest(mesh, lattice)[3], winding_numbers(corners, lattice), atol=0.06)

    corners[:12][(box.triangles[..., 2] == 1).all(axis=1), :, 2] = -3  # the lid comes off
    mesh.refit(corners.reshape(-1, 3))
    np.testing.assert_allclose(nearest(mesh, points)[3], winding_numbers(corners, points), atol=0.06)


def check_that_a_flat_sloping_mesh_loses_no_triangle_to_rounding():
    rng = np.random.default_rng(4)
    flat = (rng.uniform(-1, 1, (300, 1, 3)) + rng.normal(0, 0.1, (300, 3, 3))) * [1, 1, 0]
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    corners = np.float32(flat @ turn + 3)
    mesh = TriangleMesh(corners.reshape(-1, 3), np.arange(900).reshape(-1, 3))
    points = np.float32(rng.normal(size=(90, 3)) * np.repeat([[1, 1, 0], [1, 1, 1e-3], [1, 1, 9]], 30, 0) @ turn + 3)
    np.testing.assert_allclose(nearest(mesh, points)[1], distances_to(corners, points).min(axis=1), 1e-6, 1e-6)
    assert (nearest(mesh, corners[:, 0].copy(), 0)[0] >= 0).all()


def check_a_mesh_with_several_rounds_of_slabs():
    rng, ball = np.random.default_rng(5), trimesh.creation.icosphere(4)
    vertices = np.float32(ball.vertices * (1 + 0.1 * np.sin(7 * ball.vertices[:, :1])))
    mesh, points = TriangleMesh(vertices, ball.faces), np.float32(rng.normal(0, 0.7, (40, 3)))
    wanted = distances_to(vertices[ball.faces], points).min(axis=1)
    np.testing.assert_allclose(nearest(mesh, points)[1], wanted, atol=2e-6)
    assert (nearest(mesh, vertices, 1e-6)[0] >= 0).all()


@pytest.mark.needs("f64")
def test_f64_keeps_its_precision(arch):
    vertices, triangles = torus()
    vertices, points = np.float64(vertices) + 1000, np.random.default_rng(1).uniform(-1, 1, (80, 3)) + 1000
    check_points(TriangleMesh(vertices, triangles, ti.f64), vertices[triangles], points, 1e-11)


def check_rays():
    @ti.kernel
    def cast(origins: Vectors, directions: Vectors, limit: ti.f32, out: Vectors):
        for i in origins:
            hit = mesh.ray_hit(origins[i], directions[i], limit)
            out[i] = [hit.triangle, hit.distance, *hit.point]

    def hits(origins, directions, limit=np.inf):
        cast(np.float32(origins), np.float32(directions), limit, out := np.zeros((len(origins), 5), np.float32))
        return int_(out[:, 0]), out[:, 1], out[:, 2:]

    rng, (vertices, triangles) = np.random.default_rng(2), torus()
    origins, directions = rng.uniform(-1, 1, (2, 200, 3))
    directions[:60] = np.resize([np.eye(3), -np.eye(3)], (60, 3))
    mesh = TriangleMesh(vertices, np.concatenate([triangles, triangles[:, [0, 0, 1]]]))
    places, rays, faces = trimesh.Trimesh(vertices, triangles).ray.intersects_location(
        origins, directions, multiple_hits=False
    )
    triangle, distance, point = hits(origins, directions)
    assert sorted(rays) == np.flatnonzero(triangle >= 0).tolist()
    np.testing.assert_array_equal(triangle[rays], faces)
    np.testing.assert_allclose(
        [point[rays], origins[rays] + distance[rays, None] * directions[rays]], [places] * 2, atol=1e-5
    )
    np.testing.assert_array_equal(hits(origins, directions, 0.5)[0], np.where(distance <= 0.5, triangle, -1))
    assert hits([[0, 0, 0]] * 2, [[0, 0, 0], [np.nan, 1, 0]])[0].tolist() == [-1, -1]

    ball = trimesh.creation.icosphere(2)  # from within, at each vertex and at each edge
    mesh.build(ball.vertices, ball.faces)
    targets = np.concatenate([ball.vertices, ball.vertices[ball.edges].mean(axis=1)])
    for origin in ([0, 0, 0], [0.1, -0.3, 0.2]):
        np.testing.assert_allclose(hits(np.resize(origin, targets.shape), targets - origin)[1], 1, atol=1e-5)


def check_that_a_distance_is_differentiable():
    box = trimesh.creation.box((2, 2, 2))
    mesh = TriangleMesh(box.vertices, box.faces)
    x, loss = ti.Vector.field(3, ti.f32, 3, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x.from_numpy(np.float32([[0.1, 0.8, 0.2], [4, 5, 0], [0.3, 0.1, -3]]))

    @ti.kernel
    def total():
        for i in x:
            loss[None] += mesh.signed_distance(x[i])

    with ti.ad.Tape(loss):
        total()
    assert loss[None] == pytest.approx(6.8)
    np.testing.assert_allclose(x.grad.to_numpy(), [[0, 1, 0], [0.6, 0.8, 0], [0, 0, -1]], atol=1e-6)


def check_that_a_level_set_has_the_band_and_right_values_in_all_active_cells():
    half, spacing, origin = np.array([0.93, 0.61, 0.77]), 0.1, np.array([0.02, -0.01, 0.03])
    box = trimesh.creation.box(2 * half)
    mesh, field = TriangleMesh(box.vertices, box.faces), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, (30, 9, 7)).bitmasked(ti.ijk, 3).place(field, offset=(-50, -13, -15))

    def exact(cells):
        beyond = abs(origin + spacing * cells) - half
        return np.linalg.norm(beyond.clip(0), axis=-1) + beyond.max(axis=-1).clip(None, 0)

    field[0, 0, 0] = field[30, 0, 0] = 7
    mesh.to_level_set(field, spacing, origin, 2.05)
    cells, values = field.to_coo()
    np.testing.assert_allclose(values, exact(cells).clip(-0.205, 0.205), atol=1e-6)
    everywhere = np.indices(field.shape).reshape(3, -1).T + [-50, -13, -15]
    band = everywhere[abs(exact(everywhere)) <= 0.205]
    assert set(map(tuple, cells)) == {*map(tuple, band), (0, 0, 0), (30, 0, 0)}


def check_that_bad_input_is_named():
    vertices, triangles = torus()
    mesh = TriangleMesh(vertices, triangles)
    for index in (-1, len(vertices), 2**32):
        with pytest.raises(ValueError, match="Triangle 2 has an index out of range: there are 200 vertices"):
            mesh.build(vertices, [[0, 1, 2], [1, 2, 3], [0, index, 1]])
    with pytest.raises(TypeError, match="triangles must hold integers"):
        mesh.build(vertices, triangles * 1.0)
    with pytest.raises(ValueError, match="has 200 vertices, and 5 were given"):
        mesh.refit(vertices[:5])
    vertices[17, 2] = np.nan
    with pytest.raises(ValueError, match=r"Vertex 17 .* NaN"):
        mesh.refit(vertices)
    with pytest.raises(TypeError, match="three axes"):
        mesh.to_level_set(ti.field(ti.f32, (4, 4)))
    with pytest.raises(ValueError, match="must be positive"):
        mesh.to_level_set(ti.field(ti.f32, (4, 4, 4)), spacing=0)


@pytest.mark.parametrize(
    ("kind", "options"), [("obj", {}), ("stl", {}), ("stl_ascii", {}), ("ply", {}), ("ply", {"encoding": "ascii"})]
)
def test_a_file_gives_its_mesh_and_one_that_is_cut_short_an_error(tmp_path, kind, options):
    ball, path = trimesh.creation.icosphere(1), tmp_path / f"bäll.{kind[:3].upper()}"
    data = ball.export(file_type=kind, **options)
    data = data.encode() if isinstance(data, str) else data
    is_text = data.isascii()
    for saved in [data, *[b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n").rstrip()] * is_text]:
        path.write_bytes(saved)
        vertices, triangles = read_mesh(path)
        np.testing.assert_allclose(vertices[triangles], ball.triangles, atol=1e-6)
    for length in (0, 40, len(data) // 3, len(data.rstrip()) - 6):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut short"):
            read_mesh(path)


def test_an_obj_file_with_materials_polygons_and_relative_indices(tmp_path):
    square = "v 0 0 {0}\nv 1 0 {0}\nv 1 1 {0}\nv 0 1 {0}\nvt 0 0\nusemtl m{0}\nf -4/1 -3/1 \\\n -2/1 -1/1\n"
    text = f"# café\nmtllib missing.mtl\no a\n{square.format(0)}o b\n{square.format(1)}f 1 2 5\n"
    for encoding in ("latin-1", "utf-16"):
        (path := tmp_path / "squares.obj").write_text(text, encoding)
        vertices, triangles = read_mesh(path)
        assert vertices[:, 2].tolist() == [0] * 4 + [1] * 4
        assert trimesh.triangles.area(vertices[triangles]).tolist() == [0.5] * 5
        assert set(triangles.flat) == set(range(8))
    with pytest.raises(ValueError, match=r"must end in \.obj"):
        read_mesh(tmp_path / "squares.txt")


def polygon_file(kind, vertices, faces):
    """A PLY file also has what modelling programs add: comments, texture coordinates and a loose edge."""
    if kind == "obj":
        lines = [["v", *vertex] for vertex in vertices] + [["f", *np.add(face, 1)] for face in faces]
        return "\n".join(" ".join(map(str, line)) for line in lines).encode()
    header = (
        f"ply\ncomment end_header\nformat {kind} 1.0\nelement vertex {len(vertices)}\n"
        + "".join(f"property double {axis}\n" for axis in "xyz")
        + f"element face {len(faces)}\nproperty list uchar int vertex_indices\nproperty list uchar float texcoord\n"
        + "element edge 1\nproperty int vertex1\nproperty int vertex2\nend_header\n"
    )
    rows = [("3d", vertex) for vertex in vertices]
    rows += [(f"B{len(face)}iB{2 * len(face)}f", [len(face), *face, 2 * len(face), *face, *face]) for face in faces]
    rows += [("2i", [0, 1])]
    if kind == "ascii":
        return (header + "\n".join(" ".join(map(str, values)) for _, values in rows)).encode()
    order = ">" if "big" in kind else "<"
    return header.encode() + b"".join(struct.pack(order + form, *values) for form, values in rows)


@pytest.mark.parametrize("kind", ["obj", "ascii", "binary_little_endian", "binary_big_endian"])
def test_concave_polygons_of_several_sizes_keep_their_shape(tmp_path, kind):
    rng, path = np.random.default_rng(6), tmp_path / ("prism.obj" if kind == "obj" else "prism.ply")
    star = np.exp(2j * np.pi * np.arange(40) / 40) * rng.uniform(0.1, 1, 40)
    comb = [0, 5, 5 + 2j, 4 + 2j, 4 + 1j, 3 + 1j, 3 + 2j, 2 + 2j, 2 + 1j, 1 + 1j, 1 + 2j, 2j, 1j]
    frame = [0, 3, 3 + 3j, 3j, 0, 1 + 1j, 1 + 2j, 2 + 2j, 2 + 1j, 1 + 1j]  # with a cut to its hole
    for outline in ([0, 2 + 1j, 4, 2 + 3j], [0, 1, 1j], star, comb, frame):
        for turn in (np.eye(3), *Rotation.random(3, rng).as_matrix()):
            ring, n = np.roll(outline, rng.integers(len(outline))), len(outline)
            vertices = [[point.real, point.imag, z] for z in (0, 1) for point in ring] @ turn
            sides = [[i, (i + 1) % n, (i + 1) % n + n, i + n] for i in range(n)]
            path.write_bytes(polygon_file(kind, vertices, [range(n)[::-1], range(n, 2 * n), *sides]))
            mesh, edges = trimesh.Trimesh(*read_mesh(path), process=False), np.roll(ring, -1) - ring
            area = (ring.conj() * edges).imag.sum() / 2
            np.testing.assert_array_equal(mesh.vertices, vertices)
            np.testing.assert_allclose([mesh.volume, mesh.area], [area, 2 * area + abs(edges).sum()])
    path.write_bytes(polygon_file(kind, vertices, [range(n), range(n, 2 * n)]))  # of one size
    assert trimesh.Trimesh(*read_mesh(path)).area == pytest.approx(16)
    path.write_bytes(polygon_file(kind, vertices, [range(n)]))
    assert trimesh.Trimesh(*read_mesh(path)).area == pytest.approx(8)


def test_an_stl_file_gives_all_its_triangles(tmp_path):
    box, path = trimesh.creation.box((1e-9,) * 3), tmp_path / "boxes.stl"
    path.write_text(box.export(file_type="stl_ascii") * 2)
    np.testing.assert_allclose(np.take(*read_mesh(path), axis=0), [*box.triangles] * 2)
    path.write_text(box.export(file_type="stl_ascii").replace("endloop", "vertex 0 0 0\nendloop"))
    with pytest.raises(ValueError, match="48 vertices for 12 triangles"):
        read_mesh(path)
    data = box.export(file_type="stl")
    path.write_bytes(data + data[-100:])
    with pytest.raises(ValueError, match="counts 12 triangles, and holds 14"):
        read_mesh(path)
