"""Random materials, by their role in a scene."""

from dataclasses import replace

import cv2
import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import patterns
from dmp_training.scenes.assets import Assets, load_texture
from dmp_training.scenes.library import Panorama, load_model, load_panorama
from dmp_training.scenes.parts import Material

CARDBOARD_RGB = np.array([185, 145, 100])
PALE_SKIN_RGB, DARK_SKIN_RGB = np.array([215, 170, 148]), np.array([95, 60, 42])
POLISHED_PROBABILITY = 0.45
PATTERN_FACTORIES = {
    "wood": patterns.make_wood,
    "cloth": patterns.make_cloth,
    "breadboard": patterns.make_breadboard,
    "ornament": patterns.make_ornament,
}
RANDOM_SURFACE_WEIGHTS = {
    "plain": 3, "wood": 1.2, "texture": 4, "cloth": 1.2, "photo": 0.5, "breadboard": 0.6,
    "ornament": 0.8, "paving": 0.9,
}  # fmt: skip
REALISTIC_SURFACE_WEIGHTS = {
    "plain": 4.5, "wood": 1.8, "texture": 4, "cloth": 0.4, "breadboard": 0.6, "ornament": 0.2,
    "paving": 0.4,
}  # fmt: skip
# The beginnings of ambientCG's file names. A directory with other names is used in full.
INDOOR_TEXTURE_PREFIXES = (
    "Wood", "Planks", "Marble", "Fabric", "Plastic", "Metal", "Concrete", "Terrazzo", "Granite",
    "Chipboard", "Carpet", "Paint", "Plaster", "Cork", "Rubber", "Cardboard", "Paper", "Bamboo",
    "Tatami", "Travertine", "Wallpaper",
)  # fmt: skip
FABRIC_TEXTURE_PREFIXES = ("Fabric", "Carpet", "Wallpaper")


class Palette:
    """The random generator, the assets and the style of one scene, and its source of materials.

    A realistic scene has indoor materials and objects in their real sizes. The others are
    randomized beyond what is plausible, so that the network does not depend on either.
    """

    def __init__(self, rng: Rng, assets: Assets, is_realistic: bool = False) -> None:
        self.rng = rng
        self.assets = assets
        self.is_realistic = is_realistic
        self.panorama: Panorama | None = None
        if "panoramas" in assets.library:
            self.panorama = load_panorama(assets.choose_library_file(rng, "panoramas"))

    def make_material(self, texture: np.ndarray, tile_size: float | None = None) -> Material:
        """Return `texture` with a random finish. Dark textures more often lose their depth."""
        rng = self.rng
        is_dark = texture[::8, ::8].mean() < 55
        dropout = rng.draw_uniform(0.1, 1.1) if rng.draw_bool(0.4 if is_dark else 0.05) else 0.0
        return Material(
            texture,
            tile_size,
            rng.draw_log_uniform(0.01, 0.5),
            rng.draw_log_uniform(6, 120),
            dropout,
        )

    def make_paint(self, color: np.ndarray) -> Material:
        """Return a slightly mottled material of an RGB color in 0 to 255."""
        rng = self.rng
        return self.make_material(
            patterns.make_mottled_texture(rng, color, rng.draw_log_uniform(0.003, 0.04))
        )

    def sample_plain(self, saturated_probability: float = 0.6) -> Material:
        """Return a material of one random color."""
        return self.make_paint(patterns.sample_color(self.rng, saturated_probability))

    def sample_overmold(self) -> Material:
        """Return colored plastic with inlays of a contrasting color, as on a tool's handle."""
        rng = self.rng
        is_inlay = rng.draw_noise((48, 48), rng.draw_uniform(14, 40), rng.draw_log_uniform(0.3, 3))[
            ..., None
        ] > rng.draw_symmetric(0.5)
        inlay = (
            np.full(3, rng.draw_uniform(15, 50))
            if rng.draw_bool(0.7)
            else patterns.sample_color(rng)
        )
        texture = np.where(is_inlay, inlay, patterns.sample_color(rng, 0.95))
        return self.make_material(patterns.clip_to_texture(texture))

    def sample_metal(self) -> Material:
        """Return bare metal. Polished metal reflects the panorama, or else random blotches."""
        rng = self.rng
        is_polished = rng.draw_bool(POLISHED_PROBABILITY)
        if is_polished and self.panorama is None:
            reflection = np.tanh(
                rng.draw_noise((48, 48), rng.draw_uniform(10, 40)) * rng.draw_log_uniform(0.7, 5)
            )
            texture = cv2.merge(
                [(125 + rng.draw_uniform(60, 115) * reflection).astype(np.uint8)] * 3
            )
            return Material(texture, None, rng.draw_uniform(0.4, 1.2), 60, rng.draw_uniform(0.2, 1))
        tint = np.array([1, 0.85, 0.5]) if rng.draw_bool(0.08) else np.ones(3)  # brass or steel
        if is_polished:
            texture = patterns.make_mottled_texture(rng, tint * rng.draw_uniform(160, 235), 0.03)
            return Material(
                texture,
                None,
                rng.draw_uniform(0.4, 1.2),
                60,
                rng.draw_uniform(0.2, 1),
                metalness=rng.draw_uniform(0.7, 1),
            )
        texture = patterns.make_mottled_texture(
            rng, tint * rng.draw_uniform(80, 210), rng.draw_log_uniform(0.02, 0.2), side=12
        )
        return Material(
            texture,
            None,
            rng.draw_uniform(0.4, 1.2),
            25,
            rng.draw_uniform(0, 0.7),
            metalness=rng.draw_uniform(0, 0.5),
        )

    def sample_glass(self) -> Material:
        """Return a transparent material."""
        tint = 0.8 * 245 + 0.2 * patterns.sample_color(self.rng)
        return replace(
            self.make_paint(tint), gloss=1.0, shininess=50, transparent=True, metalness=0.6
        )

    def sample_cardboard(self) -> Material:
        """Return brown cardboard."""
        rng = self.rng
        color = CARDBOARD_RGB * rng.draw_uniform(0.7, 1.15) + rng.numpy.normal(0, 6, 3)
        return replace(self.make_paint(color), gloss=0.02, dropout=0)

    def sample_skin(self) -> Material:
        """Return skin of a random tone."""
        rng = self.rng
        color = PALE_SKIN_RGB + (DARK_SKIN_RGB - PALE_SKIN_RGB) * rng.draw_uniform(0, 1) ** 1.5
        return replace(self.make_paint(color), gloss=0.05, dropout=0)

    def sample_fabric(self) -> Material:
        """Return a matte material for clothes, tablecloths and upholstery."""
        rng = self.rng
        if rng.draw_bool(0.35):
            texture = (
                patterns.make_cloth(rng)
                if rng.draw_bool(0.3)
                else self.sample_texture(FABRIC_TEXTURE_PREFIXES)
            )
        else:
            color = patterns.sample_color(rng, 0.35)
            texture = patterns.make_mottled_texture(
                rng, color, rng.draw_log_uniform(0.01, 0.1), 128
            )
        return Material(texture, rng.draw_log_uniform(0.12, 0.5), 0.01, 5)

    def sample_photo(self) -> np.ndarray:
        """Return an RGB image for a print: a photograph, or a crop of a scan or of a panorama."""
        rng, assets = self.rng, self.assets
        if assets.photos and (not assets.library or rng.draw_bool(0.6)):
            return load_texture(rng.choose_item(assets.photos))
        if "objects" in assets.library and rng.draw_bool(0.7):
            image = load_model(assets.choose_library_file(rng, "objects"))[0].texture
        elif "panoramas" in assets.library:
            image = load_panorama(assets.choose_library_file(rng, "panoramas")).image[128:384]
        else:
            return patterns.make_packaging(rng, 192)
        side = max(1, round(min(image.shape[:2]) * rng.draw_uniform(0.3, 0.6)))
        top, left = (rng.draw_integer(0, length - side) for length in image.shape[:2])
        return image[top : top + side, left : left + side].copy()

    def sample_print(self) -> Material:
        """Return the print of a package, a label or a book cover."""
        rng = self.rng
        if rng.draw_bool(0.45):
            return self.make_material(patterns.make_packaging(rng))
        image = cv2.resize(self.sample_photo(), (96, 96), interpolation=cv2.INTER_AREA)
        if rng.draw_bool(0.5):
            band = slice(0, rng.draw_integer(15, 60))
            image[band] = patterns.make_packaging(rng)[band]
        return self.make_material(image)

    def sample_texture(self, prefixes: tuple[str, ...] = INDOOR_TEXTURE_PREFIXES) -> np.ndarray:
        """Return an RGB material image. Realistic scenes prefer file names with these prefixes."""
        rng = self.rng
        if not self.assets.textures or rng.draw_bool(0.1):
            color = patterns.sample_color(rng, 0.4)
            return patterns.make_mottled_texture(rng, color, rng.draw_log_uniform(0.03, 0.2), 128)
        paths = [
            rng.choose_item(self.assets.textures) for _ in range(24 if self.is_realistic else 1)
        ]
        return load_texture(
            next((path for path in paths if path.name.startswith(prefixes)), paths[0])
        )

    def sample_product(self) -> Material:
        """Return any material that an object may be made of."""
        rng = self.rng
        if rng.draw_bool(0.13):
            return self.make_material(self.sample_texture(), rng.draw_log_uniform(0.1, 0.5))
        weights = {
            self.sample_plain: 4.5,
            self.sample_print: 3.2,
            self.sample_metal: 0.7,
            self.sample_overmold: 0.4,
        }
        return rng.choose_weighted(weights)()

    def sample_surface(self) -> Material:
        """Return the material of a table top, a floor or a wall."""
        rng = self.rng
        category = rng.choose_weighted(
            REALISTIC_SURFACE_WEIGHTS if self.is_realistic else RANDOM_SURFACE_WEIGHTS
        )
        if category == "plain":
            color = patterns.sample_color(rng, 0.15 if self.is_realistic else 0.4)
            texture = patterns.make_mottled_texture(
                rng, color, rng.draw_log_uniform(0.003, 0.04), 128
            )
        elif category == "paving":
            texture = patterns.make_paving(rng, self.sample_texture())
        elif category in PATTERN_FACTORIES:
            texture = PATTERN_FACTORIES[category](rng)
        else:
            texture = self.sample_texture() if category == "texture" else self.sample_photo()
        tile_size = (
            rng.draw_log_uniform(0.12, 0.6)
            if category in ("photo", "texture")
            else rng.draw_log_uniform(0.25, 1.3)
        )
        material = self.make_material(np.rot90(texture, rng.draw_integer(0, 1)), tile_size)
        return replace(material, dropout=material.dropout * 0.4)
