"""Write tables, and read their problems back."""

import openpyxl

from zerorl import load_problems


def pairs(source, **settings):
    return [(problem.question, problem.answer) for problem in load_problems(source, **settings)]


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        page = book.create_sheet()
        for row in rows:
            page.append(row)
    book.save(path)
    return book
