"""The gallery's simulations obey their physics, and its command leaves an animation."""

import numpy as np
import pytest
from PIL import Image
from webgpu_rig import open_vulkan

import lanewise as ti
from lanewise._cli import main
from lanewise._examples import _fountain, active_blocks, galaxies, mandelbrot, smoke, sparse_mpm, splash
from lanewise._examples._liquid_renderer import LiquidRenderer


@pytest.mark.parametrize("name", ["active_blocks", "galaxies", "mandelbrot", "smoke", "sparse_mpm", "wave_tank"])
def test_an_example_leaves_a_moving_picture(name, tmp_path):
    output = tmp_path / "animation.GIF"
    assert main(["example", name, "--arch", "cpu", "--frames", "3", "--size", "64", "--output", str(output)]) == 0
    with Image.open(output) as gif:
        # Pillow merges frames that are the same.
        assert (gif.width, gif.n_frames) == (64, 3)


def test_the_flag_flies_in_a_3d_scene(tmp_path):
    open_vulkan()
    output = tmp_path / "flag.gif"
    assert main(["example", "flag", "--arch", "cpu", "--frames", "3", "--size", "96", "--output", str(output)]) == 0
    with Image.open(output) as gif:
        assert (gif.size, gif.n_frames) == ((96, 72), 3)
        red, _, blue = np.moveaxis(np.asarray(gif.convert("RGB"), int), 2, 0)
    assert (red > blue + 50)[18:38, 35:65].mean() > 0.9 and (red > blue + 50)[45:].mean() == 0


@pytest.mark.filterwarnings("error")
def test_without_a_gpu_an_example_takes_the_cpu_in_silence(tmp_path, monkeypatch, capsys, caplog):
    for name in ("CUDA", "METAL"):
        monkeypatch.setenv(f"TI_ENABLE_{name}", "0")
    if not open_vulkan().target.profile.is_software:
        pytest.skip("there is a GPU")
    caplog.clear()
    assert main(["example", "mandelbrot", "--frames", "1", "--size", "16", "--output", str(tmp_path / "m.gif")]) == 0
    assert ti.cfg.arch == ti.cpu and not caplog.text
    assert capsys.readouterr().out.startswith("Running on ")


def test_sorting_keeps_each_particle_and_puts_blocks_together(arch):
    fountain, count = sparse_mpm.Fountain(500), 400
    for field in fountain.state:
        field.from_numpy(np.random.default_rng(0).uniform(0, 40, field.to_numpy().shape).astype(np.float32))

    def rows():
        return np.hstack([field.to_numpy().reshape(500, -1) for field in fountain.state])[:count]

    before = rows()
    fountain.sort(count)
    blocks = rows()[:, :3] // 8
    assert sorted(rows().tolist()) == sorted(before.tolist())
    assert np.diff(blocks, axis=0).any(axis=1).sum() + 1 == len(np.unique(blocks, axis=0))


def test_the_sparse_fountain_looks_the_same_on_vulkan(tmp_path):
    open_vulkan()
    pictures = []
    for name in ("cpu", "vulkan"):
        output = tmp_path / f"{name}.gif"
        options = ["--frames", "3", "--size", "96", "--particles", "60000", "--output", str(output)]
        assert main(["example", "sparse_mpm", "--arch", name, *options]) == 0
        assert ti.cfg.arch is getattr(ti, name)
        with Image.open(output) as gif:
            gif.seek(2)
            pictures.append(np.asarray(gif.convert("RGB"), int))
    assert np.abs(pictures[0] - pictures[1]).max() < 40


def test_the_jets_keep_their_mass_fly_freely_and_are_seen(arch):
    fountain = sparse_mpm.Fountain(60_000)
    renderer = LiquidRenderer(96, sparse_mpm.PARTICLE_VOLUME)
    empty = renderer.render(fountain.position, fountain.dye, 0).to_numpy()
    substeps = 120
    for _ in range(substeps):
        fountain.substep()

    velocity = fountain.velocity.to_numpy()[: fountain.count]
    launch = sparse_mpm.JET_SPEED * np.sin(sparse_mpm.JET_ELEVATION)
    assert velocity[:, 1].mean() == pytest.approx(launch - sparse_mpm.GRAVITY * substeps / 2, rel=0.01)
    assert fountain.position.to_numpy()[: fountain.count, 1].min() > _fountain.TABLE_HEIGHT

    changed = np.abs(renderer.render(fountain.position, fountain.dye, fountain.count).to_numpy() - empty).max(axis=2)
    assert 0.001 < (changed > 0.1).mean() < 0.1
    liquid = renderer.shadow.to_numpy()[:, :, 0].sum()
    assert liquid == pytest.approx(fountain.count * sparse_mpm.PARTICLE_VOLUME, rel=0.1)


def test_a_splash_goes_from_a_mesh_file_to_volumes_and_a_picture(tmp_path, capsys):
    trimesh = pytest.importorskip("trimesh")
    trimesh.creation.icosphere(2).export(mesh := tmp_path / "ball.stl")
    options = ["--frames", "3", "--size", "48", "--particles", "900", "--output", str(tmp_path / "ball.gif")]
    assert main(["example", "splash", "--arch", "cpu", "--mesh", str(mesh), *options]) == 0
    with Image.open(tmp_path / "ball.gif") as gif:
        assert gif.n_frames > 1
    names = sorted(path.name for path in (tmp_path / "ball_volumes").iterdir())
    assert names == ["liquid_0001.vdb", "liquid_0002.vdb", "liquid_0003.vdb", "obstacle.vdb"]
    assert ti.tools.read_vdb(tmp_path / "ball_volumes" / names[2])["density"].to_coo()[1].sum() == pytest.approx(
        900, 0.02
    )
    with pytest.raises(SystemExit):
        main(["example", "splash", "--arch", "cpu", "--mesh", str(tmp_path / "missing.obj"), *options])
    assert "missing.obj" in capsys.readouterr().err


def test_liquid_flows_around_the_mesh_and_has_a_closed_surface(arch):
    trimesh = pytest.importorskip("trimesh")
    ball = trimesh.creation.icosphere(3)
    liquid = splash.Splash(500, ball.vertices, ball.faces)
    radius, nearest = 0.8 * liquid.radius, np.inf
    liquid.velocity.fill([0, -0.3, 0])
    for _ in range(30):
        liquid.step()
        position = liquid.position.to_numpy()
        nearest = min(nearest, np.linalg.norm(position - [0, radius, 0], axis=1).min() - radius)
    assert 0 < nearest < splash.CLEARANCE and position[:, 1].min() < radius
    surface = trimesh.Trimesh(*liquid.surface(), process=False)
    assert surface.is_watertight and 250 < -surface.volume < 1000


def test_comets_light_blocks_that_are_all_freed_again(arch):
    sky = active_blocks.Sky(active_blocks.GRID // 4)
    sky.draw()
    empty = sky.image.to_numpy()
    sky.fly(0)
    sky.draw()
    assert 0 < (sky.image.to_numpy() != empty).mean() < 0.3
    for _ in range(40):
        sky.fade()
    sky.draw()
    assert np.array_equal(sky.image.to_numpy(), empty)


def test_stars_accelerate_by_newtons_law(arch):
    stars = galaxies.Galaxies(50, 16)
    stars.create()
    position, velocity, mass = (field.to_numpy() for field in (stars.position, stars.velocity, stars.mass))
    stars.step()
    offset = position - position[:, np.newaxis]
    pull = mass * ((offset**2).sum(axis=2) + galaxies.SOFTENING**2) ** -1.5
    expected = velocity + galaxies.TIME_STEP * np.einsum("ij,ijk->ik", pull, offset)
    np.testing.assert_allclose(stars.velocity.to_numpy(), expected, atol=1e-4)


def test_smoke_rises_in_air_that_keeps_its_volume(arch):
    air = smoke.Smoke(64)
    for time in range(10):
        air.step(time)
    rising = air.velocity.to_numpy()[:, :, 1]
    assert rising[air.smoke.to_numpy().max(axis=2) > 0.5].min() > 0
    assert rising.min() < 0


def test_the_mandelbrot_set_is_dark_inside(arch):
    image = next(mandelbrot.frames(32)).to_numpy()
    origin = np.rint((0.5 - np.array(mandelbrot.TARGET) / 3.2) * 32).astype(int)
    assert image[tuple(origin)].max() < 0.1 < image[0, 0].max()
