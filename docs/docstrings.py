"""Prepares the package's docstrings for mkdocstrings."""

import ast
import re

import griffe

SHARED_ENTRY = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)
# `fit` and `from_backbone` choose these, so the config's own defaults would mislead.
CHOSEN = ("template", "label_words", "label_map", "tuning", "lora_rank", "rdrop_alpha", "sentence_")


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **unused: object) -> None:
        if obj.docstring:
            # Griffe shows code only under "Examples", and would take the second of several names for a type.
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            obj.docstring.value = SHARED_ENTRY.sub(lambda entry: entry[0].replace(", ", ",\N{EN SPACE}"), text)

    def on_attribute_instance(self, *, node: ast.AST, attr: griffe.Attribute, **unused: object) -> None:
        """Unwraps the default of a training argument or a config field, and the former's description."""
        match node:
            case ast.AnnAssign(value=ast.Call(func=ast.Name("_option" | "_fixed"), args=[default, *description])):
                attr.value = ast.unparse(default)
                if description:
                    attr.docstring = griffe.Docstring(ast.literal_eval(description[0]), parent=attr)

    def on_package(self, *, pkg: griffe.Module, **unused: object) -> None:
        """Fills in what is declared elsewhere: `fit`'s named defaults, and what subclasses take from their bases."""
        for parameter in pkg["fitting.fit.fit"].parameters:
            if isinstance(parameter.default, griffe.ExprName):
                parameter.default = pkg["fitting.fit"][parameter.default.name].value
        fields, config = pkg["model.configuration_fewprompt.FewPromptConfig"], pkg["FewPromptConfig"].docstring

        def with_default(entry: re.Match[str]) -> str:
            return entry[0] if entry[1].startswith(CHOSEN) else f"{entry[0]} Default: `{fields[entry[1]].value}`."

        config.value = re.sub(r"^    (\w+): .*", with_default, config.value, flags=re.MULTILINE)
        pkg["FewPromptProcessor"].docstring = pkg["model.processing_fewprompt.FewPromptProcessor"].docstring
