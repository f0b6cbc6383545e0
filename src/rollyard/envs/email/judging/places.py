"""The names of states, provinces and countries, which may follow a city and are no rival to it."""

import re

_REGIONS = """
Alabama, Alaska, Arizona, Arkansas, California, Colorado, Connecticut, Delaware, Florida, Georgia,
Hawaii, Idaho, Illinois, Indiana, Iowa, Kansas, Kentucky, Louisiana, Maine, Maryland, Massachusetts,
Michigan, Minnesota, Mississippi, Missouri, Montana, Nebraska, Nevada, New Hampshire, New Jersey,
New Mexico, New York, North Carolina, North Dakota, Ohio, Oklahoma, Oregon, Pennsylvania,
Rhode Island, South Carolina, South Dakota, Tennessee, Texas, Utah, Vermont, Virginia, Washington,
West Virginia, Wisconsin, Wyoming, Alberta, British Columbia, Manitoba, Nova Scotia, Ontario,
Quebec, Saskatchewan, New South Wales, Queensland, Victoria, Bavaria, Lombardy, Catalonia, England,
Scotland, Wales, Argentina, Australia, Austria, Bangladesh, Belgium, Bolivia, Brazil, Bulgaria,
Canada, Chile, China, Colombia, Croatia, Czechia, Czech Republic, Denmark, Ecuador, Egypt, Estonia,
Ethiopia, Finland, France, Germany, Ghana, Greece, Hungary, Iceland, India, Indonesia, Iran, Iraq,
Ireland, Israel, Italy, Jamaica, Japan, Kenya, Korea, Kuwait, Latvia, Lithuania, Malaysia, Mexico,
Morocco, Netherlands, New Zealand, Nigeria, Norway, Pakistan, Panama, Peru, Philippines, Poland,
Portugal, Qatar, Romania, Russia, Saudi Arabia, Serbia, Slovakia, Slovenia, South Africa,
South Korea, Spain, Sweden, Switzerland, Taiwan, Tanzania, Thailand, Turkey, Uganda, Ukraine,
United Arab Emirates, United Kingdom, United States, Uruguay, Venezuela, Vietnam, USA, UAE, NSW
"""
_REGION = "|".join(each.strip() for each in _REGIONS.split(","))

REGION_AFTER = re.compile(
    rf"(?:(?:,? |,? in | ?\()(?:the )?(?:(?i:{_REGION})\b|(?!OR\b|ID\b)[A-Z]\.?[A-Z]\b)\)?)+"
    r"(?:'s)?"
)
"""Matches the `, Illinois, USA` or the `(IL)` after a city."""
