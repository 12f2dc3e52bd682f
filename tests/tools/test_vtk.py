"""VTK files, as VTK's own readers see them."""

from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise as ti
from lanewise import tools

READERS = {".vtr": "RectilinearGrid", ".vti": "ImageData", ".vtu": "UnstructuredGrid", ".vtp": "PolyData"}


def vtk(module):
    return pytest.importorskip(f"vtkmodules.{module}")


def read(path):
    reader, problems = getattr(vtk("vtkIOXML"), f"vtkXML{READERS[path.suffix]}Reader")(), []
    for event in ("ErrorEvent", "WarningEvent"):
        reader.AddObserver(event, lambda *_: problems.append(path))
    reader.SetFileName(str(path))
    reader.Update()
    assert not problems
    return reader.GetOutput()


def numbers(array):
    return vtk("util.numpy_support").vtk_to_numpy(array)


def cells_of(data, name):
    """The centre of each cell, and then its value."""
    bounds = np.array([data.GetCell(n).GetBounds() for n in range(data.GetNumberOfCells())]).reshape(-1, 3, 2)
    return sorted(np.column_stack([bounds.mean(axis=2), numbers(data.GetCellData().GetArray(name))]).tolist())


@pytest.mark.parametrize("suffix", [".vtr", ".vti", ".vtu"])
def test_dense_fields_with_an_origin_and_a_spacing(tmp_path, suffix):
    ti.init(ti.cpu)
    field, rng = (
        ti.Struct.field({"n": ti.u8, "v": ti.math.vec3}, shape=(2, 3, 4), offset=(-1, 0, 5)),
        np.random.default_rng(0),
    )
    field.from_numpy({"n": rng.integers(0, 256, (2, 3, 4)), "v": rng.random((2, 3, 4, 3))})
    path = tools.write_vtk({'a "<é>': field}, tmp_path / f"new/grid{suffix}", origin=(1, 2, 3), spacing=(0.5, 1, 2))
    for name in ("n", "v"):
        cells, values = getattr(field, name).to_coo()
        wanted = np.column_stack([cells * (0.5, 1, 2) + (1, 2, 3), values]).tolist()
        assert cells_of(read(path), f'a "<é>.{name}') == wanted


@pytest.mark.parametrize("rank", [2, 3])
def test_sparse_fields_give_only_their_active_cells(arch, tmp_path, rank):
    heat, flow, axes = ti.field(ti.f32), ti.Vector.field(rank, ti.f32), ti.axes(*range(rank))
    ti.root.hash(axes, 2**24, capacity=64).dense(axes, 2).place(heat, offset=(-64,) * rank)
    ti.root.hash(axes, 2**25, capacity=64).place(flow, offset=(-64,) * rank)
    assert read(tools.write_vtk(heat, tmp_path / "empty")).GetNumberOfCells() == 0
    near, far = (-3, 4, 6)[:rank], (30_000_001, 1, 2)[:rank]
    heat[near], flow[near], flow[far] = 5, [1] * rank, [2] * rank
    path = tools.write_vtk({"heat": heat, "flow": flow}, tmp_path / "grid", origin=0)
    data = read(path)
    assert (path.suffix, data.GetNumberOfCells(), data.GetNumberOfPoints()) == (".vtu", 2**rank + 1, 3**rank + 2**rank)
    near, far, flat = [*near, 0][:3], [*far, 0][:3], [1] * rank + [0] * (3 - rank)
    assert [row for row in cells_of(data, "heat") if row[3]] == [[*near, 5]]
    assert [row for row in cells_of(data, "flow") if row[3]] == [near + flat, far + [2 * one for one in flat]]
    corners = numbers(data.GetCell(0).GetPoints().GetData())
    assert (corners - corners[0]).tolist() == [[n & 1, n >> 1 & 1, n >> 2] for n in range(2**rank)]


def test_particles(tmp_path):
    ti.init(ti.cpu)
    position, stress = ti.Vector.field(2, ti.f32, 4), ti.Matrix.ndarray(3, 3, ti.f64, 4)
    position.from_numpy(np.array([[0, 1], [2, 3], [4, 5], [np.nan, 0]]))
    stress.from_numpy(np.arange(36).reshape(4, 3, 3) / 7)
    data = read(tools.write_vtk_particles(position, tmp_path / "p", {"s": stress}, count=3, origin=1, spacing=2))
    assert numbers(data.GetPoints().GetData()).tolist() == [[1, 3, 0], [5, 7, 0], [9, 11, 0]]
    assert np.array_equal(numbers(data.GetPointData().GetTensors()).ravel(), np.arange(27) / 7)
    assert data.GetNumberOfVerts() == 3
    assert read(tools.write_vtk_particles(position, tmp_path / "p", {"s": stress}, count=0)).GetNumberOfPoints() == 0

    listed = ti.Struct.field({"x": ti.math.vec3, "age": ti.i32})
    ti.root.dynamic(ti.i, 1 << 20).place(listed)
    listed[1] = {"x": [1, 2, 3], "age": 9}
    data = read(tools.write_vtk_particles(listed.x, tmp_path / "list", {"age": listed.age}))
    assert numbers(data.GetPointData().GetArray("age")).tolist() == [0, 9] and data.GetPoint(1) == (1, 2, 3)


def test_a_mesh(tmp_path):
    vertices, faces = np.vstack([np.zeros(3), np.eye(3)]), np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])
    for given in (faces, faces.ravel().astype(np.uint16)):
        path = tools.write_vtk_mesh(
            vertices, given, tmp_path / "m", {"t": [1, 2, 3, 4]}, face_data={"n": faces}, spacing=3
        )
        data, measure = read(path), vtk("vtkFiltersCore").vtkMassProperties()
        measure.SetInputData(data)
        assert measure.GetVolume() == pytest.approx(4.5)
        assert np.array_equal(numbers(data.GetCellData().GetArray("n")), faces)
        assert numbers(data.GetPointData().GetScalars()).tolist() == [1, 2, 3, 4]
    assert read(tools.write_vtk_mesh(vertices, faces[:, :2], tmp_path / "lines")).GetNumberOfLines() == 4
    assert read(tools.write_vtk_mesh(np.empty((0, 3)), [], tmp_path / "none")).GetNumberOfCells() == 0


def test_a_series_resumes_at_the_time_of_its_next_write(tmp_path):
    for times in ([0, 0.1, 0.2, 0.3], [0.2, 0.25]):
        series = tools.VtkSeries(tmp_path / "out/a&b")
        for time in times:
            series.write_grid(time, np.full((2, 2), time))
    series.write_particles(1, [[1.0, 2.0]], {"n": [7]})
    series.write_mesh(2, np.eye(3), [0, 1, 2])
    entries = [(float(one.get("timestep")), one.get("file")) for one in ElementTree.parse(series.path).iter("DataSet")]
    assert [time for time, _ in entries] == series.times == [0, 0.1, 0.2, 0.25, 1, 2]
    for time, name in entries:
        data = read(series.path.with_name(name))
        assert numbers(data.GetFieldData().GetArray("TimeValue")).tolist() == [time]
        assert time >= 1 or numbers(data.GetCellData().GetArray("a&b")).tolist() == [time] * 4
    series.path.write_text("<VTKFile")
    with pytest.raises(ValueError, match="not a time series"):
        tools.VtkSeries(series.path)


def test_positions_are_not_taken_for_an_image(arch, tmp_path):
    for positions in (ti.Vector.field(3, ti.f32, 10), np.zeros((10, 3)), np.zeros((10, 2), np.float32)):
        with pytest.raises(ValueError, match="write_vtk_particles"):
            tools.write_vtk(positions, tmp_path / "points")


def test_bad_input_leaves_no_file(tmp_path):
    path, points = tmp_path / "bad", np.eye(3)
    for write, message in [
        (lambda: tools.write_vtk({"a": np.ones((2, 2)), "b": np.ones((2, 4))}, path), "one shape"),
        (lambda: tools.write_vtk(points, path, time=np.nan), "finite"),
        (lambda: tools.write_vtk_particles([[0, 0], [1, np.nan]], path), r"Position 1 is \[1.0, nan\]"),
        (lambda: tools.write_vtk_particles(np.ones((3, 4)), path), "2D or 3D"),
        (lambda: tools.write_vtk_particles(points, path, {"m": [1, 2]}), "m needs a value for each of the 3"),
        (lambda: tools.write_vtk_particles(points, path, count=4), "count is 4"),
        (lambda: tools.write_vtk_mesh(points, [[0, 1, 2], [0, 1, 3]], path), "Face 1 .* 3 vertices"),
        (lambda: tools.write_vtk_mesh(points, [0, 1, 2, 0], path), "a row"),
        (lambda: tools.write_vtk_mesh(points, [0, 1, 1.5], path), "integers"),
    ]:
        with pytest.raises(ValueError, match=message):
            write()
    assert not list(tmp_path.iterdir())


def test_the_other_writers_make_their_folders_too(tmp_path):
    ti.init(ti.cpu)
    ti.GUI(res=4, show_gui=False).show(tmp_path / "e/frame.png")
    ti.save(tmp_path / "f/g/state.npz", step=3)
    assert tools.imread(tmp_path / "e/frame.png").shape[:2] == (4, 4)
    assert ti.load(tmp_path / "f/g/state.npz") == {"step": 3}
    tools.imwrite(np.zeros((2, 2)), tmp_path / "a/b/image.png")
    cloud = tools.PLYWriter(1)
    cloud.add_vertex_pos([0], [0], [0])
    cloud.export_frame(3, tmp_path / "c/d/cloud.ply")
    assert (tmp_path / "a/b/image.png").exists() and (tmp_path / "c/d/cloud_000003.ply").exists()
