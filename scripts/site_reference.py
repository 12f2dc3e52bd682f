"""An extension of Griffe, which reads the source for the API reference."""

import griffe


class PublicNames(griffe.Extension):
    def on_attribute(self, *, attr: griffe.Attribute, **_: object) -> None:
        """After `ndarray = NdarrayType`, the public name gets the signature and the docstring of what it stands for."""
        value, parent = attr.value, attr.parent
        if isinstance(value, griffe.ExprCall) and value.canonical_name == "staticmethod":
            value = value.arguments[0]
        if parent is None or attr.docstring or not isinstance(value, griffe.ExprName):
            return
        try:
            target = attr.modules_collection[value.canonical_path]
            if target.is_function or target.is_class:
                parent.set_member(attr.name, griffe.Alias(attr.name, target, parent=parent))
        except (KeyError, griffe.AliasResolutionError):  # a parameter, or another library's name
            return

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        """Only what has a docstring is shown. The members of an enum or a named tuple are worth showing without."""
        is_listed = any(str(base).endswith(("Enum", "NamedTuple")) for base in cls.bases)
        for name, member in list(cls.members.items()):
            if member.is_alias:
                continue
            if member.docstring and member.docstring.value.startswith("For the compiler"):
                cls.del_member(name)
            elif is_listed and not member.docstring:
                member.docstring = griffe.Docstring("", parent=member)
